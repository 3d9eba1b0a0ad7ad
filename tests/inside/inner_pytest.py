"""Runs collected tests in another pytest under `zentf-run`, and brings their reports back."""

import importlib.metadata
import os
import subprocess
import tempfile
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from zentf_launch.planning.stack import release

CONNECTION = "ZENTF_TEST_CONNECTION"
SECONDS_FOR_A_TEST = 600
# Only an older Keras is a reason to skip a test.
MAY_SKIP = release(importlib.metadata.version("keras")) < (3, 15)


def serve(session):
    """The inner pytest's main loop. It runs the tests that it is asked for, until None comes."""
    items, config = {item.name: item for item in session.items}, session.config
    with Connection(int(os.environ.pop(CONNECTION))) as connection:
        while name := connection.recv():
            reports = runtestprotocol(items[name], log=False)
            as_data = config.hook.pytest_report_to_serializable
            connection.send([as_data(config=config, report=each) for each in reports])
    return True


def _failure(item, when, text):
    return pytest.TestReport(item.nodeid, item.location, {}, "failed", text, when)


class InnerPytest:
    """The outer side. It keeps one process for as long as the tests come from one file."""

    process = None

    def _start(self, item):
        from support import BIN, without_launch_variables

        self.connection, theirs = Pipe()
        self.home = tempfile.TemporaryDirectory()
        self.log = Path(self.home.name, "log")
        # An audit runs a call as plain TensorFlow, which could hide a fault.
        env = without_launch_variables(self.home.name) | {"ZENTF_RUN_AUDIT": "off"}
        env |= {"ZENTF_LAUNCH_PATIENCE": "0", CONNECTION: str(theirs.fileno())}
        flags = [word for mark in item.iter_markers("flags") for word in mark.args]
        options = "-m", "", "-p", "no:cacheprovider", "--confcutdir", item.path.parent
        command = BIN / "zentf-run", *flags, "-m", "pytest", *options, item.path
        with theirs, self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=env, pass_fds=[theirs.fileno()], stdout=log, stderr=log
            )

    def _reports(self, item):
        self.connection.send(item.name)
        if not self.connection.poll(SECONDS_FOR_A_TEST):
            raise TimeoutError
        from_data = item.config.hook.pytest_report_from_serializable
        return [from_data(config=item.config, data=each) for each in self.connection.recv()]

    def _end(self):
        """The process must exit cleanly too."""
        self.connection.send(None)
        if self.process.wait(SECONDS_FOR_A_TEST) or "Traceback" in self.log.read_text():
            raise ChildProcessError(f"status {self.process.returncode}")
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.connection.close()
            self.home.cleanup()
        self.process = None

    def run(self, item, next_item):
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        if not self.process:
            self._start(item)
        reports = []
        try:
            reports = self._reports(item)
            if not next_item or next_item.path != item.path:
                self._end()
        except (OSError, EOFError, subprocess.TimeoutExpired) as error:
            text = (
                f"the process under zentf-run failed ({error!r}):\n{self.log.read_text()[-4000:]}"
            )
            reports = [*reports[:2], _failure(item, "teardown" if reports else "call", text)]
            self.kill()
        for report in reports:
            report.nodeid = item.nodeid
            if report.skipped and not MAY_SKIP:
                report = _failure(item, report.when, f"skipped: {report.longrepr}")
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True
