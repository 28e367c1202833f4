#!/bin/bash
#SBATCH --account=other
#SBATCH --gres=gpu:2
#SBATCH --time=2
train --workload resnet50 --seconds 25
