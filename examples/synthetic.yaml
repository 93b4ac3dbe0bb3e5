# Needs no files: the samples are generated from data.seed, with labels that a model can learn.
seed: 1
data:
  format: synthetic
  train: 200_000
  test: 20_000
  distribution: zipf
  numeric: [price, age]
tables:
  user: {rows: 50_000, dim: 16}
  item: {rows: 10_000, dim: 16}
  tag: {rows: 200, dim: 16}
features:
  - {column: user, table: user}
  - {column: item, table: item}
  - {column: history, table: item, bag: [0, 20], pooling: mean, weights: recency}
  - {column: tags, table: tag, bag: [1, 4], pooling: sqrtn}
model: {type: dlrm, bottom: [64, 16], top: [64, 1]}
optimizer:
  tables: {type: adagrad, lr: 0.05}
  dense: {type: adagrad, lr: 0.02}
train: {batch: 500, epochs: 1}
