"""The code that runs inside a worker process.

A worker may run in another interpreter, or beside another commit of cliffless. So this package uses only
NumPy and the standard library of Python 3.9, and imports its own modules relatively. Each `*_adapter.py`
follows the protocol that users' adapters do, and stands alone so that a reproducer can carry a copy.
"""

REPLY_MARK = "cliffless-reply "
