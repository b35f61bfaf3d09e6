import re
import subprocess
import zipfile

import pytest

from deployment import FUNCTIONS, PACKAGES
from sandboxes import unzip

AMAZON_LINUX_2023_GLIBC = (2, 34)
DIRECT_UPLOAD_LIMIT = 50_000_000


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_package_suits_the_lambda_runtime(function, tmp_path):
    package = PACKAGES / f"{function}.zip"
    assert package.stat().st_size < DIRECT_UPLOAD_LIMIT
    assert zipfile.ZipFile(package).namelist() == ["bootstrap"]
    bootstrap = unzip(function, tmp_path)
    assert bootstrap.stat().st_mode & 0o555 == 0o555, "Lambda runs it as another user"

    needs = subprocess.check_output(["readelf", "--dynamic", "--version-info", bootstrap], text=True)
    assert max((int(a), int(b)) for a, b in re.findall(r"GLIBC_(\d+)\.(\d+)", needs)) <= AMAZON_LINUX_2023_GLIBC
    libraries = set(re.findall(r"\(NEEDED\).*\[(\w+)", needs))
    assert libraries <= {"ld", "libc", "libdl", "libgcc_s", "libm", "libpthread"}
