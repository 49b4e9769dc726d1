# The six problems and the grids of the 2021 study, with the 2023 study's additions at full batch.
#   papercore run 08 --profile paper
# It needs a GPU, and its cost is unmeasured.
base: paper
profile: paper
device: cuda
problems: [mnist, cifar10, cifar100, wikitext2, ptb, squad]
tuning_seed: 11
sweep_methods: [sgd, sgd+m, adam+m]
headlines: [gap-survives-full-batch/no-dropout, sign-tracks-adam/no-dropout]
