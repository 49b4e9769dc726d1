# Evidence on a CPU: Table 6 for the three tasks of 01.
#   papercore run 06 --profile laptop
# It measures the models of 01, in seconds.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates, listops]

d_model: null
d_mlp: null
n_layers: null
n_heads: null
activation: null
dropout: null
inv_temp: null
optimizer: null
lr: null
lr_decay: null
batch_size: null
epochs: null
n_train: null
n_valid: null
n_test: null
seq_len: null
by_task:
  - {task: even_pairs, epochs: 60}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
data_folder: null

checkpoint: last
n_examples: 300
mask_size: 5
