-- A site's own plugin, to which `eaco configure` adds EaCO's.
function slurm_job_submit(job, partitions, uid)
    return slurm.SUCCESS
end

function slurm_job_modify(change, job, partitions, uid)
    return slurm.SUCCESS
end

return slurm.SUCCESS
