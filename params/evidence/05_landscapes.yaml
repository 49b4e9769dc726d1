# The grids at matched loss on the paper's ten seeds, since only three of five reach that loss.
#   papercore run 01 05 06 --profile evidence --reuse-export
# 5 more seeds x 2 variants x 5 planes. About 10 core-minutes.
base: paper
profile: evidence
device: auto
seeds: [153476998, 235510766, 205084180, 129959864, 149896109]
tasks: [even_pairs]
activations: [relu]
by_task:
  - {task: even_pairs, epochs: 60}
  - task: even_pairs
    masks: [full, topk]
    keep_epochs: [3, 5, 6, 12, 24, 36, 40, 44, 48, 52, 56]
    keep_at_loss: 0.0001
grid_size: 41
n_examples: 200
explorer_examples: 50
contour_levels: 15
csv_points: false  # the export has every point
matched_loss: 0.0001
matched_size: 11
matched_seeds:
  [153476998, 235510766, 205084180, 129959864, 149896109, 140439608, 145017219, 162518970, 245293503, 152674004]
headlines: [topk-smoother/matched]
