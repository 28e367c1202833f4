#!/bin/bash
#SBATCH --gres=gpu:4
#SBATCH --time=5
train --workload llama --seconds 60
