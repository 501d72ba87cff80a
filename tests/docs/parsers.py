"""For commands that cannot be run here: each program's own parser, without the work after it."""

import argparse
import os
import re
import tomllib
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from torch.distributed.run import parse_args as parse_torchrun

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.settings import Settings
from tests.deploy.files import load, output
from tests.docs.pages import ROOT


def settings_of(name, *arguments):
    """What an eddywatch command would be given."""
    given = eddywatch.commands[name].make_context(name, list(arguments)).params
    flags = {key: value for key, value in given.items() if key in Settings.model_fields}
    return Settings.gather(flags, os.environ, given.get("config"))


def parse(words, config):
    """Fails on a wrong flag, and on a program that it does not know."""
    match words:
        case ["eddywatch", *arguments]:
            settings_of(*arguments)
        case ["uv", "run", *command]:
            parse(command, config)
        case ["uv", *arguments]:
            output("uv", *arguments, "--help")  # it reads the flags before this one
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            asked = re.findall(r"--extra (\S+)", " ".join(arguments))
            assert set(asked) <= set(extras["optional-dependencies"])
        case ["python", "-m", module, *arguments] if module.startswith("benchmarks."):
            _benchmark(module, arguments)
        case ["pytest", *arguments]:
            _pytest(arguments, config)
        case ["torchrun", *arguments]:
            given = parse_torchrun([each.replace("$NODE_RANK", "0") for each in arguments])
            parse([given.training_script, *given.training_script_args], config)
        case ["docker", "build", *arguments]:
            _docker_build(arguments)
        case ["docker", "compose", action, *arguments]:
            _compose(action, arguments, config)
        case ["kubectl", *arguments]:
            output("kubectl", *arguments, "--help")
        case ["cd", folder]:
            assert (ROOT / folder).is_dir()
        case [".ci/run"]:
            assert os.access(ROOT / ".ci/run", os.X_OK)
            output("bash", "-n", ROOT / ".ci/run")
        case _:
            pytest.fail(f"Teach tests/docs how to run or parse: {' '.join(words)}")


class _Parsed(Exception):
    pass


def _benchmark(module, arguments):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *_):
        parse_args(parser, arguments)
        raise _Parsed

    main = import_module(module).main
    with patch("argparse.ArgumentParser.parse_args", parse_and_stop), pytest.raises(_Parsed):
        main()


def _pytest(arguments, config):
    given, unknown = config._parser.parse_known_and_unknown_args(arguments)
    assert not unknown
    assert all((ROOT / path).exists() for path in given.file_or_dir)
    assert given.markexpr in ["", *(line.partition(":")[0] for line in config.getini("markers"))]


def _docker_build(arguments):
    """The tests need no docker, so this stands in for its parser, with the flags that we use."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-f", type=Path, required=True)
    parser.add_argument("-t")
    parser.add_argument("--build-arg", action="append", default=[])
    parser.add_argument("context", choices=["."])
    given = parser.parse_args(arguments)
    declared = re.findall(r"^ARG (\w+)", (ROOT / given.f).read_text(), re.MULTILINE)
    assert {each.partition("=")[0] for each in given.build_arg} <= set(declared)


def _compose(action, arguments, config):
    flags = [word for word in arguments if word.startswith("-")]
    with patch.dict(os.environ, DOCKER_HOST=f"unix://{Path.cwd() / 'no-engine'}"):
        assert f"compose {action} " in output("docker-compose", action, *flags, "--help")
    if rest := arguments[len(flags) :]:
        service, *command = rest
        assert service in load("compose.yaml")["services"]
        if command:
            parse(command, config)
