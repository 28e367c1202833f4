-- A site's own plugin, with EaCO's added to it.
local eaco = dofile("/etc/eaco/job_submit.lua")
eaco.lease_s = 15
eaco.models = { "v100" }

function slurm_job_submit(job, partitions, uid)
    return eaco.submit(job, partitions, uid)
end

function slurm_job_modify(change, job, partitions, uid)
    return eaco.modify(change, job, partitions, uid)
end
