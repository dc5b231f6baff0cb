"""Put the startup files beside the package, which pyproject.toml has no way to say."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStartupFile(build_py):
    def run(self):
        super().run()
        # An editable wheel is assembled in the install folder, and not in the build folder.
        editable = self.editable_mode and self.get_finalized_command("install").install_lib
        # From Python 3.15, a .start file takes the place of the .pth file of its name.
        for suffix in ("py", "pth", "start"):
            self.copy_file(f"aot/cache/site/cute_aot_jit.{suffix}", editable or self.build_lib)


setup(cmdclass={"build_py": BuildWithStartupFile})
