"""A worker has none of the client's files, and must still not build a kernel's fallback."""


def test_a_file_that_appears_on_the_client_reaches_the_worker(fleet):
    fleet.start(1)
    fleet.write(
        "kernels/constants.py",
        """
        import os
        from importlib.metadata import version
        FACTOR = int(open("factor.txt").read()) if os.path.exists("factor.txt") else 2
        FACTOR += len(os.listdir("extra")) if os.path.isdir("extra") and version("numpy") else 0
        """,
    )
    fleet.result(fleet.submit())
    assert fleet.shifted() == 21
    fleet.write("factor.txt", "4")
    fleet.write("extra/one", "1")
    assert fleet.result(fleet.submit())["compiled"] == 2
    assert fleet.shifted() == 51
    assert fleet.result(fleet.submit())["compiled"] == 0


def test_what_a_package_looks_for_is_checked_on_the_worker(fleet):
    code = "import os\nFACTOR = 2 + os.path.exists(os.path.dirname(__file__) + '/extras')"
    site = fleet.write("../worker/site-packages/tables.py", code).parent
    fleet.write("kernels/constants.py", "from tables import FACTOR\n")
    fleet.start(1, PYTHONPATH=str(site))
    fleet.result(fleet.submit())
    (site / "extras").touch()
    assert fleet.result(fleet.submit())["compiled"] == 2
    assert fleet.shifted() == 31
    assert fleet.result(fleet.submit())["compiled"] == 0
