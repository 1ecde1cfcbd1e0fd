#!/bin/bash
# From this directory, with oceangrid's environment active: sbatch job.sbatch
#SBATCH --job-name=oceangrid
#SBATCH --dependency=singleton
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=03:00:00
python run.py ../recipe.toml
