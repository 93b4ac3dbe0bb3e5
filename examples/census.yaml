# Three tasks in one MMoE, on the test file of Census-Income (KDD; US Census Bureau and the UCI
# repository): two binary labels and a regression. The data is not part of this repository.
seed: 1
data:
  train: {path: ../../shared/data/census.csv.gz, rows: [0, 80000]}
  test: {path: ../../shared/data/census.csv.gz, rows: [80000, 99762]}
  validation_fraction: 0.1
  numeric: [age, wage_per_hour, capital_gains, capital_losses, dividends]
  numeric_transform: log1p
tasks:
  - {label: high_income}
  - {label: never_married}
  - {label: weeks_worked, loss: mse}
tables:
  age: {dim: 8}
  worker_class: {dim: 4}
  industry_code: {dim: 8}
  occupation_code: {dim: 8}
  education: {dim: 8}
  enrolled: {dim: 4}
  race: {dim: 4}
  hispanic: {dim: 4}
  sex: {dim: 4}
  union: {dim: 4}
  unemployment_reason: {dim: 4}
  employment: {dim: 4}
  capital_gains: {dim: 8}
  capital_losses: {dim: 8}
  tax_status: {dim: 4}
  previous_region: {dim: 4}
  household_detail: {dim: 8}
  household: {dim: 4}
  same_house: {dim: 4}
  employer_size: {dim: 4}
  parents_present: {dim: 4}
  father_country: {dim: 4}
  mother_country: {dim: 4}
  country: {dim: 4}
  citizenship: {dim: 4}
  self_employed: {dim: 4}
  veteran_form: {dim: 4}
  veteran_benefits: {dim: 4}
  year: {dim: 4}
features:
  - {column: age, table: age}
  - {column: worker_class, table: worker_class}
  - {column: industry_code, table: industry_code}
  - {column: occupation_code, table: occupation_code}
  - {column: education, table: education}
  - {column: enrolled, table: enrolled}
  - {column: race, table: race}
  - {column: hispanic, table: hispanic}
  - {column: sex, table: sex}
  - {column: union, table: union}
  - {column: unemployment_reason, table: unemployment_reason}
  - {column: employment, table: employment}
  - {column: capital_gains, table: capital_gains}
  - {column: capital_losses, table: capital_losses}
  - {column: tax_status, table: tax_status}
  - {column: previous_region, table: previous_region}
  - {column: household_detail, table: household_detail}
  - {column: household, table: household}
  - {column: same_house, table: same_house}
  - {column: employer_size, table: employer_size}
  - {column: parents_present, table: parents_present}
  - {column: father_country, table: father_country}
  - {column: mother_country, table: mother_country}
  - {column: country, table: country}
  - {column: citizenship, table: citizenship}
  - {column: self_employed, table: self_employed}
  - {column: veteran_form, table: veteran_form}
  - {column: veteran_benefits, table: veteran_benefits}
  - {column: year, table: year}
model: {type: mlp, bottom: [16], experts: 3, top: [64, 1], tower: [32]}
optimizer:
  tables: {type: adagrad, lr: 0.05}
  dense: {type: adam, lr: 0.002, decay_steps: 900}
train: {batch: 512, epochs: 6, patience: 3}
