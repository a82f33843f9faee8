"""Git repositories for the tests of bisection."""

import subprocess


class Repository:
    def __init__(self, folder, *clone_arguments):
        self.folder = folder
        folder.mkdir(parents=True)
        if clone_arguments:
            self.git("clone", "-q", *clone_arguments, ".")
        else:
            self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.folder, text=True).strip()

    def commit(self, name, text):
        (self.folder / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", f"Change {name}")
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        return {file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()}
