import pytest

from fastembed_rf import explain
from tests.support import make_shop_sales


def test_error_for_missing_graphviz_has_install_commands(sales_model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match="install graphviz"):
        explain.draw_tree(sales_model, *make_shop_sales(50))


@pytest.mark.usefixtures("graphviz")
def test_drawing_a_tree_deletes_only_its_own_temporary_files(markup_case, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "node0_other.svg").touch()
    drawing = explain.draw_tree(markup_case.model, markup_case.X, markup_case.y, depth=1)
    assert "<svg" in drawing.svg
    assert [path.name for path in tmp_path.iterdir()] == ["node0_other.svg"]
