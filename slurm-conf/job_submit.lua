-- EaCO's part of a job_submit plugin. Use this file as the site's job_submit.lua, or add it to an existing one:
--
--     local eaco = dofile("/etc/eaco/job_submit.lua")   -- before the site's own functions
--     eaco.models = { "v100", "a100" }
--
-- and end slurm_job_submit with `return eaco.submit(job, partitions, uid)`, and slurm_job_modify with
-- `return eaco.modify(change, job, partitions, uid)`.

local eaco = {
    lease_s = 30, -- how long a marked job waits for the daemon
    models = {}, -- GPU models that gres.conf splits into one type per device; each is also a node feature
}

local MAX_MARKER_BYTES = 1024 -- as in eaco_slurm/api/marker.py
local REQUESTS = { "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }

local function asks_for(job, resource)
    for _, field in ipairs(REQUESTS) do
        for item in string.gmatch(job[field] or "", "[^,]+") do
            if item:lower():gsub("^gres[/:]", ""):match("^[^:=]*") == resource then
                return true
            end
        end
    end
    return false
end

local function add_word(job, word)
    local before = job.admin_comment or ""
    job.admin_comment = before == "" and word or before .. " " .. word
end

-- Turns `gpu:v100:2` into `gpu:2` on a node with the feature `v100`, since no device has the type `v100` any more.
local function map_models(job, features)
    local wanted = {}
    for _, model in ipairs(eaco.models) do
        local typed = "(%f[%w]gpu):" .. model:gsub("%p", "%%%0") .. "([:=,])"
        for _, field in ipairs(REQUESTS) do
            local mapped, count = ((job[field] or "") .. ","):gsub(typed, "%1%2")
            if count > 0 then
                job[field] = mapped:sub(1, -2)
                wanted[model] = true
            end
        end
    end
    for model in pairs(wanted) do
        if (features or "") == "" then
            features = model
        elseif features:find("|", 1, true) and not features:find("[%[%(]") then
            features = "(" .. features .. ")&" .. model
        else
            features = features .. "&" .. model
        end
        job.features = features
    end
end

local function lease(job)
    local now = os.time()
    if job.priority ~= 0 and (job.immediate or 0) == 0 and (job.begin_time or 0) <= now then
        job.begin_time = now + eaco.lease_s
        add_word(job, string.format("eaco-note:step=lease&until_s=%d", job.begin_time))
    end
end

-- Slurm does not count shards towards a GPU limit. While some do count, the daemon must see this job first.
local function is_under_shared_limit(job)
    local account = job.account or job.default_account
    for _, other in pairs(slurm.jobs) do
        if
            (other.user_id == job.user_id or other.account == account)
            and other.job_state % 256 <= 2 -- pending, running or suspended
            and (other.admin_comment or ""):find("eaco%-note:%S*limited=")
        then
            return true
        end
    end
    return false
end

local function refuse_shards()
    slurm.log_user("Shards are given out by EaCO: ask for GPUs (--gres=gpu:N) and submit with eaco-sbatch")
    return slurm.ESLURM_INVALID_GRES or slurm.ERROR
end

local function submit(job)
    if asks_for(job, "shard") then
        return refuse_shards()
    end
    map_models(job, job.features)
    if (job.admin_comment or ""):find("eaco%-") then -- only EaCO may write its words, whatever client submits
        job.admin_comment = (job.admin_comment:gsub("eaco%-%a+:%S*", ""))
    end

    local extra = " " .. (job.extra or "")
    local at = extra:find(" eaco%-job:%S*$")
    local marker = at and extra:sub(at + 1)
    if marker then
        if #marker > #"eaco-job:" + MAX_MARKER_BYTES or not marker:find("^eaco%-job:[%w_.~%%+&=-]*$") then
            slurm.log_user("The EaCO marker in --extra is malformed or longer than %d bytes", MAX_MARKER_BYTES)
            return slurm.ERROR
        end
        job.extra = extra:sub(2, at - 1)
        add_word(job, marker)
    end

    if (job.het_job_offset or slurm.NO_VAL) == slurm.NO_VAL and asks_for(job, "gpu") then
        local wants_lease = marker and not marker:find("[:&]exclusive=") and not marker:find("[:&]no_lease=")
        if wants_lease or is_under_shared_limit(job) then
            lease(job)
        end
    end
    return slurm.SUCCESS
end

local function modify(change, job, uid)
    -- Slurm lets only an administrator write AdminComment, and EaCO writes it with every change of a request.
    if uid == 0 or change.admin_comment then
        return slurm.SUCCESS
    end
    if asks_for(change, "shard") then
        return refuse_shards()
    end
    if asks_for(job, "shard") and (asks_for(change, "gpu") or change.req_nodes or change.account) then
        slurm.log_user("EaCO has placed this job on its GPUs; if it has not started within a minute, try again")
        return slurm.ERROR
    end
    map_models(change, change.features or job.features)
    return slurm.SUCCESS
end

-- A fault in EaCO must not stop a submission.
local function guarded(work, ...)
    local ok, result = pcall(work, ...)
    if not ok then
        slurm.log_error("eaco: %s", tostring(result))
        return slurm.SUCCESS
    end
    return result
end

function eaco.submit(job, _, _)
    return guarded(submit, job)
end

function eaco.modify(change, job, _, uid)
    return guarded(modify, change, job, uid)
end

slurm_job_submit = slurm_job_submit or eaco.submit
slurm_job_modify = slurm_job_modify or eaco.modify
return eaco
