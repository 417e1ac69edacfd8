"""Write a tiny model, a logistic regression on three features, to the given file."""

import sys

import onnx

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17], doc_string: "the owner's trade secret">
    risk (float[N, 3] features) => (float[N, 1] risks)
    <float[3, 1] weights = {0.5, -1.25, 2.0}>
    {
        scores = MatMul(features, weights)
        risks = Sigmoid(scores)
    }
""")
onnx.save(model, sys.argv[1])
