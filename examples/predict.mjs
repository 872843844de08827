// Predicts with an exported model in Node.js 26. It needs `npm install onnxruntime-node`.
//
//     node predict.mjs model.onnx rows.json
//
// rows.json is a list of objects, as from `frame.to_json(orient="records", date_format="iso")`.
import { readFile } from "node:fs/promises";
import { InferenceSession, Tensor } from "onnxruntime-node";

const [modelPath, rowsPath] = process.argv.slice(2);
const session = await InferenceSession.create(modelPath);
const rows = JSON.parse(await readFile(rowsPath, "utf8"));

const inputs = {};
for (const { name, type } of session.inputMetadata) {
  const values = rows.map((row) => row[name]);
  inputs[name] =
    type === "string"
      ? new Tensor(type, values.map((value) => String(value ?? "")))
      : new Tensor(type, Float64Array.from(values, (value) => value ?? NaN));
}

const outputs = await session.run(inputs);
console.log(JSON.stringify([...outputs[session.outputNames[0]].data]));
