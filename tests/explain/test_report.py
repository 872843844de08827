from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fastembed_rf import EmbeddingForestClassifier, explain
from fastembed_rf.ensemble.forest import ForestMember
from tests.support import make_shop_sales


def parse_start_tags(html):
    """Return the name and the attribute dict of each start tag."""
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.feed(html)
    return tags


@pytest.mark.usefixtures("graphviz")
def test_report_is_self_contained_and_escapes_markup(markup_case, tmp_path):
    case = markup_case
    report = explain.report(case.model, case.X, case.y, case.X_train, case.y_train)
    report.save(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    tags = parse_start_tags(html)
    assert not {"b", "i", "u", "script", "link"} & {name for name, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) >= 9
    assert all(source.startswith("data:image/") for source in sources)
    assert "<h1>How well the model predicts &lt;u&gt;sales</h1>" in html
    assert "plain forest" in html
    assert "data:image/svg" in html
    ((_, iframe_attributes),) = parse_start_tags(report._repr_html_())
    assert iframe_attributes["srcdoc"] == html


def test_classification_report_describes_one_class():
    X, y = make_shop_sales(3000)
    y = (y > y.quantile(0.9)).map({True: "fraud", False: "honest"})
    model = EmbeddingForestClassifier(n_estimators=10, random_state=0).fit(X[:2000], y[:2000])
    X = X[2000:]
    y = y[2000:]
    html = explain.report(model, X, y).html
    is_fraud = y == "fraud"
    true_positive_count = (is_fraud & (model.predict(X) == "fraud")).sum()
    assert f"“fraud” makes up {is_fraud.mean():.1%}" in html
    assert f"AUC of {roc_auc_score(is_fraud, model.predict_proba(X)[:, 0]):.3f}" in html
    assert f"<td>{true_positive_count}</td>" in html
    assert "“honest”" not in html
    assert html.index("right class") < html.index("<h2>") < html.index("<details>")
    assert "“fraud”" not in explain.report(model, X, y, label="honest").html


def test_report_lists_the_members_and_omits_the_tree_without_graphviz(sales_model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    html = explain.report(sales_model, *make_shop_sales(50)).html
    assert "raphviz" not in html
    assert "one tree" not in html
    assert "The validation loss is" in html
    for name, member in sales_model.members_.iterrows():
        assert f"<td>{name}</td>" in html
        assert f"<td>{member['validation_loss']:.1%}</td>" in html


def test_report_predicts_the_test_rows_once(sales_model, monkeypatch):
    X, y = make_shop_sales(100, seed=1)
    test_matrix = explain.forest_inputs(sales_model, X).to_numpy()
    predict_rows = ForestMember.predict_rows
    matrices = []

    def record_inputs(member, inputs):
        matrices.append(inputs.tree_matrix)
        return predict_rows(member, inputs)

    monkeypatch.setattr(ForestMember, "predict_rows", record_inputs)
    monkeypatch.setenv("PATH", "")  # Drawing the tree is slow.
    html = explain.report(sales_model, X, y).html
    assert "Held the actual value" in html
    assert "its forest alone" in html
    assert sum(np.array_equal(matrix, test_matrix) for matrix in matrices) == 1
