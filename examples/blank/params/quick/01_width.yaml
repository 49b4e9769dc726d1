# A first look: 2 widths x 3 seeds.
#   papercore run
base: paper
seeds: [0, 1, 2]
steps: 200
