"""What every suite uses: clocks, peers in their own processes, and the lines of the results table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from elsewise.core.threads import thread_limit

PEERS = Path(__file__).parent / "peers"
# A peer's script exits with this when its library is absent.
NOT_INSTALLED = 3


@dataclass
class Bench:
    data: Path | None
    python: str
    rscript: str
    threads: int
    draws: int | None
    only: list[str]

    def wants(self, case):
        return not self.only or case in self.only

    def time(self, work, repeats=2):
        """The least wall-clock seconds of ``repeats`` runs (the first warms up), and the last result."""
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            with thread_limit(self.threads):
                result = work()
            seconds.append(time.perf_counter() - start)
        return min(seconds), result

    def time_command(self, *command, repeats=3, **environment):
        def launch():
            subprocess.run(command, check=True, capture_output=True, env=self._environment() | environment)

        return self.time(launch, repeats)[0]

    def peer(self, script, frame, *arguments):
        """Run ``peers/script CSV THREADS ARGUMENTS...`` and return the JSON that it prints last, or None to skip."""
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(table := Path(folder) / "table.csv", index=False)
            command = [self.rscript if script.endswith(".R") else self.python, PEERS / script, table, self.threads]
            return self._json(script, [*command, *arguments])

    def in_new_process(self, function, *arguments):
        """Call a suite's function in a fresh interpreter. Its dict comes back with ``peak_gb``, that process's peak."""
        code = (
            f"import json, resource; from {function.__module__} import {function.__name__} as f; r = f(*{arguments!r});"
            "print(json.dumps(r | {'peak_gb': resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}))"
        )
        return self._json(function.__name__, [sys.executable, "-c", code])

    def table(self, name, file=None):
        """A real data set, or None (with a line that says so) without ``--data``."""
        import pandas as pd

        if self.data is None:
            return print(f"  skipped: {name} needs --data")
        return pd.read_parquet(self.data / name / f"{file or name}.parquet")

    def report(self, what, ours, peer=None):
        against = "" if peer is None else f"{peer:10.4g}{peer / ours:11.3g}"
        print(f"  {what:52}{ours:10.4g}{against}", flush=True)

    def _environment(self):
        return os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(self.threads))

    def _json(self, name, command):
        try:
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=self._environment())
        except FileNotFoundError:
            return print(f"  skipped: {name} needs {command[0]}")
        if done.returncode == NOT_INSTALLED:
            return print(f"  skipped: the library of {name} is not installed")
        if done.returncode:
            raise RuntimeError(f"{name} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.strip().splitlines()[-1])
