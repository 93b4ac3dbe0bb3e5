# Awkward on purpose. The batch is six blocks, the last of them short, so the seventh rank has no
# samples and others hold two subtrees. An epoch ends in a batch of 70. There are fewer tables than
# ranks, one has three rows, two features share one, and the dim is no multiple of 16.
seed: 7
data:
  format: synthetic
  train: 770
  validation: 90
  test: 400
  distribution: zipf
  numeric: [x0, x1, x2]
  numeric_transform: standardize
tables:
  item: {rows: 1003, dim: 20}
  flag: {rows: 3, dim: 20}
  tag: {rows: 50, dim: 20}
features:
  - {column: item, table: item}
  - {column: flag, table: flag, bag: [1, 6]}
  - {column: history, table: item, bag: [0, 300], pooling: mean, weights: recency}
  - {column: tags, table: tag, bag: [0, 3], pooling: sqrtn}
model: {type: dlrm, bottom: [70, 20], top: [90, 66, 1]}
optimizer:
  tables: {type: adagrad, lr: 0.05}
  dense: {type: adam, lr: 0.01}
train: {batch: 350, steps: 4, eval_every: 3}
