"""The files under deploy/, and the tools that read them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
RULE_FILES = sorted((DEPLOY / "prometheus").glob("*.rules.yml"))


def load(name):
    """YAML, or JSON."""
    return yaml.safe_load((DEPLOY / name).read_text())


def rules():
    return [rule for path in RULE_FILES for each in load(path)["groups"] for rule in each["rules"]]


def alerts():
    return {rule["alert"]: rule for rule in rules() if "alert" in rule}


def tool(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def output(name, *arguments):
    done = subprocess.run([tool(name), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
