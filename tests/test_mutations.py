import pytest

from tests.mutations import GUARDS, ROOT


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)
def test_each_mutation_still_names_its_guard_and_its_test(guard):
    assert (ROOT / "pool_stream" / guard.file).read_text().count(guard.text) == 1
    file, test = guard.test.partition("[")[0].split("::")
    assert f"def {test}(" in (ROOT / "tests" / file).read_text()
