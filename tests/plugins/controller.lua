-- Stands in for slurmctld around job_submit.lua, with a clock that the test moves. Slurm passes numbers as floats.
now = 1000000
os.time = function()
    return now
end

faults = {}
slurm = setmetatable({ SUCCESS = 0, ERROR = -1, NO_VAL = 4294967294.0, NO_VAL16 = 65534.0 }, {
    __index = function(_, name)
        if name == "jobs" then
            table.insert(faults, "slurm.jobs was read")
        end
    end,
})
function slurm.log_user(text, ...)
    message = text:format(...)
end
function slurm.log_error(text, ...)
    table.insert(faults, text:format(...))
end

OWNER, OTHER, DAEMON, RELEASE = 1001.0, 1002.0, 64030.0, 4294967295.0

local function with(defaults, fields)
    for name, value in pairs(fields or {}) do
        defaults[name] = value
    end
    return defaults
end

-- Returns the request as the plugin leaves it, with the plugin's answer as `code`.
function submit(fields)
    local job = with({
        user_id = OWNER,
        default_account = "lab",
        tres_per_node = "gres/gpu:1",
        begin_time = 0.0,
        immediate = 0.0,
        priority = slurm.NO_VAL,
        het_job_offset = slurm.NO_VAL,
    }, fields)
    job.code = slurm_job_submit(job, {}, job.user_id)
    return job
end

-- A job as Slurm holds it; unless `fields` say otherwise, one that waits for a GPU.
function record(fields)
    return with({
        job_id = 7.0,
        array_job_id = 0.0,
        user_id = OWNER,
        account = "lab",
        job_state = 0.0,
        priority = 100.0,
        tres_per_node = "gres/gpu:1",
    }, fields)
end

function update(fields, job, uid)
    local change = with({ begin_time = 0.0, priority = slurm.NO_VAL, min_nodes = slurm.NO_VAL }, fields)
    job = record(job)
    change.code = slurm_job_modify(change, job, {}, uid or job.user_id)
    return change
end

-- The daemon says that the shards of a running job count towards a limit.
function renew(job)
    local pinned = with({ job_state = 1.0, tres_per_node = "gres/shard:v100_0:1" }, job)
    update({ admin_comment = "eaco-job: eaco-note:step=pin&limited=1&was.Gres=gpu:1" }, pinned, DAEMON)
end

function delay(job)
    return math.max(job.begin_time - now, 0)
end
