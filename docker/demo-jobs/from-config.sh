#!/bin/bash
#SBATCH --gres=gpu:4
#SBATCH --time=5
source "$1"
train --workload "$MODEL" --seconds "$LENGTH"
