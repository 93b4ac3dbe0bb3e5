# For scripts/gpu-check: one small run that reaches the kernels of keyed tables, of every kind of
# layer but DeepFM's, of rounded products and of clipping.
seed: 3
data: {format: synthetic, train: 4000, test: 70, distribution: zipf, keys: 2000, numeric: [x0, x1]}
tables:
  item: {dim: 20, dtype: bf16, admit_after: 2, evict_after: 2, max_rows: 90}
  user: {dim: 32}
  tag: {rows: 900, dim: 12}
features:
  - {column: item, table: item}
  - {column: history, table: item, bag: [0, 9], pooling: attention, query: item, max_length: 6}
  - {column: user, table: user}
  - {column: tags, table: tag, bag: [0, 3], pooling: mean}
tasks: [{label: a}, {label: b, loss: mse, weight: 0.3}]
model: {type: mlp, top: [64, 1], experts: 2, tower: [3], attention_units: 8, dropout: 0.1, layer_norm: true}
numerics: {products: rounded, group: 64}
optimizer:
  tables: {type: adagrad, lr: 0.05}
  dense: {type: adamw, lr: 0.01, weight_decay: 0.1}
train: {batch: 200, steps: 4, clip_norm: 0.01}
