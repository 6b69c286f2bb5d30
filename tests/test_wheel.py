import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_package_and_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        wheel.extractall(site := tmp_path / "site")
    sources = [
        path for path in ROOT.glob("gym_wrappers_plus/**/*.*") if path.suffix in (".py", ".pyi", ".typed")
    ]
    assert {ROOT / name for name in names if ".dist-info/" not in name} == set(sources)
    program = (
        "import gymnasium as gym, sys; gym.make('gym_wrappers_plus:R2-CartPole-v0').reset();"
        "print(sys.modules['gym_wrappers_plus'].__file__)"
    )
    where = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True
    )
    assert Path(where.strip()).is_relative_to(site)
