# Fetch a key, open a door and reach the goal. It needs the `minigrid` extra.
behaviors:
  DoorKey:
    trainer_type: auto
    max_steps: 40000
    summary_freq: 5000
env_settings:
  env_path: gym:minigrid:MiniGrid-DoorKey-5x5-v0
  wrappers:
    - minigrid.wrappers.ViewSizeWrapper: {agent_view_size: 5}
    - minigrid.wrappers.OneHotPartialObsWrapper  # Its cells are codes, which say nothing by their size.
  ignored_observations: [mission]
  num_envs: 8
checkpoint_settings:
  run_id: minigrid_doorkey
