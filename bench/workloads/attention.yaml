# DIN on Amazon Electronics: the item and its category each query a history of up to 50.
seed: 1
data: {format: synthetic, train: 100_000_000, distribution: zipf, exponent: 1.05}
tables:
  user: {rows: 192403, dim: 32}
  item: {rows: 63001, dim: 32}
  category: {rows: 801, dim: 32}
features:
  - {table: user}
  - {table: item}
  - {table: category}
  - {column: items, table: item, bag: [1, 50], pooling: attention, query: item}
  - {column: categories, table: category, bag: [1, 50], pooling: attention, query: category}
model: {type: mlp, top: [200, 80, 1], attention_units: 32}
optimizer:
  tables: {type: adagrad, lr: 0.01}
  dense: {type: adagrad, lr: 0.01}
train: {batch: 2048, steps: 100}
