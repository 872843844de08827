import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from fastembed_rf import load
from fastembed_rf.cli.reading import reader
from tests.cli.support import make_sales_table, predict_file, run_cli

SALES = make_sales_table()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_each_chunk_is_parsed_with_the_training_schema(
    sales_model_path, tmp_path, monkeypatch, suffix
):
    monkeypatch.setattr(reader, "CHUNK_ROW_COUNT", 7)
    frame = SALES.query("shop in ['007', '7']")
    renamed = frame.rename(columns={"shop": " Shop ", "price": "PRICE"}).iloc[:, ::-1]
    renamed.to_csv(tmp_path / "new.csv", index=False)
    renamed.to_parquet(tmp_path / "new.parquet")
    output = predict_file(sales_model_path, tmp_path / f"new{suffix}")
    np.testing.assert_allclose(output["prediction"], load(sales_model_path).predict(frame))


def test_decimal_separator_of_an_earlier_chunk_applies_to_later_chunks(
    sales_model_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(reader, "CHUNK_ROW_COUNT", 20)
    frame = SALES.assign(price=[12.5] + [1234.0] * 299)
    frame.assign(price=["12,5"] + ["1.234"] * 299).to_csv(tmp_path / "a.csv", sep=";", index=False)
    output = predict_file(sales_model_path, tmp_path / "a.csv")
    np.testing.assert_allclose(output["prediction"], load(sales_model_path).predict(frame))


def test_file_without_rows_gives_only_a_header(sales_model_path, tmp_path):
    SALES[:0].to_csv(tmp_path / "a.csv", index=False)
    assert predict_file(sales_model_path, tmp_path / "a.csv").shape == (0, 1)


@pytest.mark.parametrize(("error_type", "exit_status"), [(KeyboardInterrupt, 130), (ValueError, 1)])
def test_failure_after_the_first_chunk_preserves_the_previous_output(
    sales_model_path, tmp_path, monkeypatch, error_type, exit_status
):
    def raise_after_one_chunk(_):
        yield SALES.astype(str)
        raise error_type

    monkeypatch.setattr(reader.TableReader, "__iter__", raise_after_one_chunk)
    output_path = tmp_path / "out.csv"
    output_path.write_text("old")
    assert run_cli("predict", sales_model_path, "new.csv", "--out", output_path) == exit_status
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_kept_columns_retain_their_parquet_types(sales_model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROW_COUNT", 100)
    kept_columns = {
        "sparse": pa.array([None] * 299 + ["x"]),
        "large": pa.array([None, *range(298), 2**60 + 1]),
        "money": pa.array([1] * 299 + [10**9]).cast(pa.decimal128(25, 2)),
    }
    model_columns = {name: pa.array(values) for name, values in SALES.items()}
    pyarrow.parquet.write_table(pa.table(model_columns | kept_columns), tmp_path / "a.parquet")
    flags = ["--out", tmp_path / "b.parquet", "--keep", *kept_columns]
    assert run_cli("predict", sales_model_path, tmp_path / "a.parquet", *flags) == 0
    output = pyarrow.parquet.read_table(tmp_path / "b.parquet", columns=list(kept_columns))
    assert output == pa.table(kept_columns)
