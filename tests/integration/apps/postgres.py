"""Runs a real PostgreSQL server on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.programs import program
from tests.support.waiting import free_port, wait_until

# PostgreSQL's postmaster takes these signals as the shutdown modes of `pg_ctl stop`.
FAST, IMMEDIATE = signal.SIGINT, signal.SIGQUIT


class PostgresServer:
    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.variables = {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.port),
            "PGUSER": "postgres",
            "PGDATABASE": "postgres",
        }
        self._process = None

    def connect(self, **options):
        return psycopg.connect(self.url, **options)

    def query(self, statement):
        with self.connect() as connection:
            return connection.execute(statement).fetchall()

    def start(self):
        settings = f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"
        command = [self._programs / "postgres", "-D", "data", *(f"--{each}" for each in settings)]
        log = self._directory / "log"
        with log.open("a") as file:
            self._process = subprocess.Popen(command, cwd=self._directory, stderr=file, **_server_user())
        wait_until(self._accepts_connections, explain=log.read_text)

    def stop(self, mode=FAST):
        """Stops the server. After IMMEDIATE, its next start recovers as after a crash."""
        self._process.send_signal(mode)
        self._process.wait(60)

    def __enter__(self):
        # pytest's temporary directories are closed to other users, so the server gets one of its own.
        self._directory = Path(tempfile.mkdtemp(prefix="redrive-postgres-"))
        try:
            self._create_cluster()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self.stop(IMMEDIATE)
        shutil.rmtree(self._directory)

    def _create_cluster(self):
        initdb = program("initdb")
        if user := _server_user():
            os.chown(self._directory, user["user"], user["group"])
            # The server's user cannot reach programs in a private directory, such as a checkout in /root.
            if subprocess.run(["test", "-x", initdb], **user).returncode:
                initdb = program("initdb", under=self._directory)
        self._programs = Path(initdb).resolve().parent
        options = "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        command = [self._programs / "initdb", "-D", "data", *options]
        done = subprocess.run(command, cwd=self._directory, capture_output=True, text=True, **user)
        assert done.returncode == 0, done.stderr

    def _accepts_connections(self):
        try:
            return self.query("SELECT 1")
        except psycopg.OperationalError:
            return False


def _server_user():
    """Returns the arguments that make `subprocess` drop root's rights, since PostgreSQL refuses them."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
