"""A small synthetic substitute for the competition's files."""

import io
import zipfile

from fastembed_rf import synthetic_bulldozers

SALES = synthetic_bulldozers(600)


def build_competition_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("Test.csv", "a\n1\n")
        archive.writestr("TrainAndValid.csv", SALES.to_csv(index=False))
    return buffer.getvalue()
