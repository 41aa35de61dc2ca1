"""A throwaway PostgreSQL server. It runs as this user, or as `nobody` for root."""

import contextlib
import glob
import itertools
import os
import pwd
import random
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

PASSWORD = "s3cret-pw"


def program(name):
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    assert found, "These tests need PostgreSQL's server: apt-get install postgresql"
    return found


class Server:
    def __init__(self, *, host=None, inside=(), fsync=False):
        """`inside` is a command that runs it in a network namespace, at the address `host`."""
        draw = random.SystemRandom()
        # An address of its own, so that nothing takes the port while it restarts.
        self.host = host or f"127.{draw.randint(1, 250)}.{draw.randint(1, 250)}.1"
        # Above the ports on which Ray's workers listen, at every address.
        self.port, self._inside, self._fsync = draw.randint(20_000, 30_000), inside, fsync
        self.folder, self._numbers = Path(tempfile.mkdtemp(prefix="pg-")), itertools.count()
        (secret := self.folder / "password").write_text(PASSWORD)
        self._as_user, self.process = [], None
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            ids = f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"
            self._as_user = ["setpriv", *ids, "--clear-groups"]
            for path in (self.folder, secret):
                os.chown(path, user.pw_uid, user.pw_gid)
        made = ["-D", "data", "-U", "enactor", "--pwfile", secret, "--no-sync", "--locale=C"]
        subprocess.run(
            [*self._as_user, program("initdb"), *made, "-E", "UTF8"],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        rules = "local all all trust\nhost all all all scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)
        self.start()

    def start(self):
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": self.folder,
            "fsync": "on" if self._fsync else "off",
        }
        command = [*self._inside, *self._as_user, program("postgres"), "-D", "data"]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [*command, *(f"--{name}={value}" for name, value in settings.items())],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        import psycopg

        while self.process.poll() is None:
            with contextlib.suppress(psycopg.OperationalError):
                return self.rows("postgres", "SELECT 1")
            time.sleep(0.02)
        raise AssertionError((self.folder / "log").read_text())

    def stop(self):
        """As a crash does: with no checkpoint, and no goodbye."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def cpu_seconds(self):
        main = psutil.Process(self.process.pid)
        total = sum(main.cpu_times()[:4])
        for child in main.children():
            with contextlib.suppress(psutil.Error):
                total += sum(child.cpu_times()[:2])
        return total

    def new_url(self):
        """Of a new, empty database."""
        self.rows("postgres", f"CREATE DATABASE {(name := f'journal{next(self._numbers)}')}")
        return f"postgresql://enactor:{PASSWORD}@{self.host}:{self.port}/{name}"

    def rows(self, url, sql):
        """Through its socket file, which no cut link affects."""
        import psycopg

        place = {"host": str(self.folder), "port": self.port, "dbname": url.rpartition("/")[2]}
        with psycopg.connect(user="enactor", autocommit=True, **place) as db:
            cursor = db.execute(sql)
            return cursor.fetchall() if cursor.description else []
