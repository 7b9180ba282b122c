"""Starting the library and a device, where that fails or is done twice (L1, L4)."""

import pytest

import npusim
from tests.pyacl.test_scripts import kinds, own_folder, write  # noqa: F401


@pytest.mark.parametrize(
    ("before", "faults"),
    [
        ("assert acl.rt.set_device(0) == 507033", "device_start"),
        ("pass", None),
        ("acl.rt.set_device(0), acl.rt.reset_device(0)", None),
        ("context, _ = acl.rt.create_context(0)", None),
    ],
)
def test_L4_a_reset_needs_a_set_that_succeeded(before, faults):
    after = "assert acl.rt.destroy_context(context) == 0" * ("context" in before)
    body = f"import acl\nacl.init()\n{before}\nassert acl.rt.reset_device(0) == 507007\n{after}"
    assert kinds(npusim.run(write("app.py", body), faults=faults or [])) == []


TWO_LIBRARIES = """
import acl, sys
def start_first(): assert acl.init() == 0
def start_second():
    if acl.init("missing.json") not in {fine}: sys.exit(1)
start_first()
start_second()
acl.finalize()
"""


def test_L1_a_second_init_that_ends_the_program_names_the_first():
    (finding,) = npusim.run(write("app.py", TWO_LIBRARIES.format(fine=[0]))).findings
    assert {site.line for site in finding.sites} == {2, 4}


def test_L1_a_second_init_may_be_accepted():
    assert kinds(npusim.run(write("app.py", TWO_LIBRARIES.format(fine=[0, 100002])))) == []
