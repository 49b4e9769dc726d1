# Evidence on a CPU: Table 6 for the three tasks of 01.
#   papercore run 06 --profile laptop
# It measures the models of 01, in seconds. Of Even Pairs, only the first seed's were measured.
base: paper
profile: laptop
device: auto
seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates, listops]
by_task:
  - {task: even_pairs, epochs: 60, n_seeds: {full: 1, top-5: 1}}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
n_examples: 300
