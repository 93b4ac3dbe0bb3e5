# A DLRM on MovieLens 100K (GroupLens; Harper and Konstan, 2015), with a rating of 4 or 5 as the
# label. The data is not part of this repository; name your own copy with
# --set data.train=FILE --set data.test=FILE.
seed: 1
data:
  format: csv
  train: ../../shared/data/movielens/train.csv.gz
  test: ../../shared/data/movielens/test.csv.gz
  label: label
  numeric: [age, year]
  numeric_transform: standardize
tables:
  user: {rows: 1000, dim: 16}
  movie: {rows: 1700, dim: 16}
  gender: {rows: 64, dim: 16}
  occupation: {rows: 512, dim: 16}
  zip: {rows: 4096, dim: 16}
  genre: {rows: 512, dim: 16}
features:
  - {column: user_id, table: user, ids: index}
  - {column: movie_id, table: movie, ids: index}
  - {column: gender, table: gender}
  - {column: occupation, table: occupation}
  - {column: zip, table: zip}
  - {column: genres, table: genre, pooling: mean}
  - {column: history, table: movie, ids: index, pooling: mean, weights: history_weights}
model: {type: dlrm, bottom: [64, 16], top: [64, 1]}
optimizer:
  tables: {type: adagrad, lr: 0.05}
  dense: {type: adagrad, lr: 0.01}
train: {batch: 512, epochs: 3}
