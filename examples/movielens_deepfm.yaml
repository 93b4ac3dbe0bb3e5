# A DeepFM on MovieLens 100K (GroupLens; Harper and Konstan, 2015) that stops at its best. Its
# settings were chosen on the validation split. The data is not part of this repository; name your
# own copy with --set data.train=FILE --set data.test=FILE.
seed: 1
data:
  train: ../../shared/data/movielens/train.csv.gz
  test: ../../shared/data/movielens/test.csv.gz
  validation_fraction: 0.1
  label: label
  numeric: [age, year]
  numeric_transform: standardize
tables:
  user: {dim: 32}
  movie: {dim: 32}
  gender: {dim: 32}
  occupation: {dim: 32}
  zip: {dim: 32}
  genre: {dim: 32}
features:
  - {column: user_id, table: user}
  - {column: movie_id, table: movie}
  - {column: gender, table: gender}
  - {column: occupation, table: occupation}
  - {column: zip, table: zip}
  - {column: genres, table: genre, pooling: mean}
  - {column: history, table: movie, pooling: mean, weights: history_weights}
model: {type: deepfm, bottom: [32], top: [32, 1]}
optimizer:
  tables: {type: adagrad, lr: 0.1, weight_decay: 0.0002, decay_steps: 1900}
  dense: {type: adagrad, lr: 0.01}
train: {batch: 512, epochs: 12, patience: 2}
