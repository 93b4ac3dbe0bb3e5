# Eight large tables with 32 ids per bag: mostly lookups and their gradients.
seed: 1
data:
  format: synthetic
  train: 100_000_000
  distribution: zipf
  exponent: 1.05
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
tables:
  C1: {rows: 500000, dim: 64}
  C2: {rows: 500000, dim: 64}
  C3: {rows: 500000, dim: 64}
  C4: {rows: 500000, dim: 64}
  C5: {rows: 500000, dim: 64}
  C6: {rows: 500000, dim: 64}
  C7: {rows: 500000, dim: 64}
  C8: {rows: 500000, dim: 64}
features:
  - {table: C1, bag: 32}
  - {table: C2, bag: 32}
  - {table: C3, bag: 32}
  - {table: C4, bag: 32}
  - {table: C5, bag: 32}
  - {table: C6, bag: 32}
  - {table: C7, bag: 32}
  - {table: C8, bag: 32}
model: {type: dlrm, bottom: [64, 64], top: [128, 1]}
optimizer:
  tables: {type: adagrad, lr: 0.01}
  dense: {type: adagrad, lr: 0.01}
train: {batch: 2048, steps: 100}
