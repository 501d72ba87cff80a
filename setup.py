"""The one compiled kernel. Wherever it does not compile, torch does its work."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWhatCompiles(build_ext):
    def build_extensions(self) -> None:
        """Forgets what failed, or a strict editable install would try to link to it."""
        super().build_extensions()
        self.extensions = [
            each for each in self.extensions if Path(self.get_ext_fullpath(each.name)).exists()
        ]


kernel = Extension(
    "eddywatch.models.dyngcn.avx512",
    ["models/dyngcn/avx512.c"],
    extra_compile_args=["-O3", "-fopenmp"],
    extra_link_args=["-fopenmp"],
    optional=True,
)
setup(ext_modules=[kernel], cmdclass={"build_ext": BuildWhatCompiles})
