"""The code that runs inside a worker process.

A worker may run in another interpreter, or beside another commit of cliffless. So this package uses only
NumPy and the standard library of Python 3.9, and imports its own modules relatively. Each `*_adapter.py`
follows the protocol that users' adapters do. A reproducer carries a copy of one, with the text of each module that
it imports from here in place of that import.
"""

REPLY_MARK = "cliffless-reply "
USER_ADAPTER = "cliffless_adapter"  # the module that a user's file becomes
