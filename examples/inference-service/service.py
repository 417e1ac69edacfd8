"""An ordinary inference service. It knows nothing of enclaves."""

import os

import numpy
import onnxruntime
from flask import Flask, request

app = Flask(__name__)
model = onnxruntime.InferenceSession(os.environ["MODEL"])


def risks_of(rows: object) -> list[float]:
    [risks] = model.run(None, {"features": numpy.array(rows, dtype=numpy.float32)})
    return [round(float(risk), 3) for [risk] in risks]


@app.post("/predict")
def predict() -> dict[str, object]:
    case = request.get_json()
    [risk] = risks_of([case["features"]])
    return {"patient": case["patient"], "risk": risk, "worker": os.getpid()}


@app.post("/survey")
def survey() -> dict[str, object]:
    """Takes a spreadsheet's CSV file, with a name and three features in each row."""
    upload = request.files["cases"]
    rows = numpy.loadtxt(upload, delimiter=",", usecols=(1, 2, 3), ndmin=2, encoding="cp1252")
    return {"cases": len(rows), "median": numpy.median(risks_of(rows))}
