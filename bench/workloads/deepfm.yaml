# DeepFM with its paper's MLP, on the tables of kaggle.yaml.
seed: 1
data:
  format: synthetic
  train: 100_000_000
  distribution: zipf
  exponent: 1.05
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
tables:
  C1: {rows: 1460, dim: 16}
  C2: {rows: 583, dim: 16}
  C3: {rows: 1000000, dim: 16}
  C4: {rows: 1000000, dim: 16}
  C5: {rows: 305, dim: 16}
  C6: {rows: 24, dim: 16}
  C7: {rows: 12517, dim: 16}
  C8: {rows: 633, dim: 16}
  C9: {rows: 3, dim: 16}
  C10: {rows: 93145, dim: 16}
  C11: {rows: 5683, dim: 16}
  C12: {rows: 1000000, dim: 16}
  C13: {rows: 3194, dim: 16}
  C14: {rows: 27, dim: 16}
  C15: {rows: 14992, dim: 16}
  C16: {rows: 1000000, dim: 16}
  C17: {rows: 10, dim: 16}
  C18: {rows: 5652, dim: 16}
  C19: {rows: 2173, dim: 16}
  C20: {rows: 4, dim: 16}
  C21: {rows: 1000000, dim: 16}
  C22: {rows: 18, dim: 16}
  C23: {rows: 15, dim: 16}
  C24: {rows: 286181, dim: 16}
  C25: {rows: 105, dim: 16}
  C26: {rows: 142572, dim: 16}
features:
  - {table: C1}
  - {table: C2}
  - {table: C3}
  - {table: C4}
  - {table: C5}
  - {table: C6}
  - {table: C7}
  - {table: C8}
  - {table: C9}
  - {table: C10}
  - {table: C11}
  - {table: C12}
  - {table: C13}
  - {table: C14}
  - {table: C15}
  - {table: C16}
  - {table: C17}
  - {table: C18}
  - {table: C19}
  - {table: C20}
  - {table: C21}
  - {table: C22}
  - {table: C23}
  - {table: C24}
  - {table: C25}
  - {table: C26}
model: {type: deepfm, top: [400, 400, 400, 1]}
optimizer:
  tables: {type: adagrad, lr: 0.01}
  dense: {type: adagrad, lr: 0.01}
train: {batch: 2048, steps: 100}
