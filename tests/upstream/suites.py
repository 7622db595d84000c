"""Fetches a framework's own tests, from the source distribution of the installed version, and runs them."""

import os
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

WORK = Path(os.environ.get("UPSTREAM_DIR", Path(__file__).parents[2] / "build" / "upstream"))


def fetch(distribution, folder):
    """Return the path of one folder of a distribution's source, which is downloaded only once."""
    work, release = WORK / distribution, f"{distribution.replace('-', '_')}-{version(distribution)}"
    if not (work / release / folder).exists():
        _pip("download", "--no-binary", distribution, "--dest", work, f"{distribution}=={version(distribution)}")
        with tarfile.open(work / f"{release}.tar.gz") as archive:
            archive.extractall(work, [file for file in archive if f"{release}/{folder}/" in file.name], filter="data")
    return work / release / folder


class Suite:
    """The tests of one distribution. They and the `packages` that they need are downloaded only once."""

    def __init__(self, distribution, packages):
        self.source, self._packages = fetch(distribution, "tests").parent, WORK / distribution / "packages"
        (self.source / "pytest.ini").write_text("[pytest]\nfilterwarnings = ignore\n")
        if not self._packages.exists():
            _pip("install", "--target", self._packages, *packages)

    def run(self, arguments, settings):
        """Run pytest with the environment variables in `settings`, and return its exit code."""
        paths = [self.source, Path(__file__).parent, self._packages, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [sys.executable, "-m", "pytest", "-q", "--timeout=120", *arguments]
        return subprocess.run(command, cwd=self.source, env=environment, check=False).returncode


def _pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)
