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
local LIMIT_LEASES = 3 -- for which a limit is remembered; the daemon repeats it once in each
local MAX_REMEMBERED = 20000 -- entries of one table, which is a few MB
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

-- A bounded table whose entries expire. It is lost when slurmctld restarts or reads this file anew.
local function new_memory()
    local entries, count, swept_at = {}, 0, 0
    local memory = {}

    local function sweep(now)
        for key, entry in pairs(entries) do
            if entry.expires_at <= now then
                entries[key] = nil
                count = count - 1
            end
        end
        swept_at = now
    end

    function memory.put(key, value, expires_at)
        if os.time() >= swept_at + eaco.lease_s then
            sweep(os.time())
        end
        if not entries[key] then
            if count >= MAX_REMEMBERED then
                return
            end
            count = count + 1
        end
        entries[key] = { value = value, expires_at = expires_at }
    end

    function memory.get(key)
        local entry = entries[key]
        return entry and entry.expires_at > os.time() and entry.value or nil
    end

    return memory
end

-- Slurm does not count shards towards a GPU limit. While some do count, the daemon must see each GPU job first.
-- Its updates say whose do. Never look in `slurm.jobs` instead: from 23.11 to 26.05 that table can point to purged
-- records, and reading one crashes slurmctld.
local limited = new_memory() -- by user id, and by account name

local function remember_limit(change, job)
    local note = (" " .. change.admin_comment):match(" eaco%-note:(%S*)") or ""
    local is_pinned = asks_for(job, "shard") or asks_for(change, "shard")
    if is_pinned and ("&" .. note .. "&"):find("&limited=1&", 1, true) then
        local expires_at = os.time() + LIMIT_LEASES * eaco.lease_s
        limited.put(job.user_id, true, expires_at)
        if job.account then
            limited.put(job.account:lower(), true, expires_at)
        end
    end
end

local function is_limited(user_id, account)
    return limited.get(user_id) or limited.get((account or ""):lower())
end

-- Slurm 24.11 does not show a job's start time to slurm_job_modify, which must never bring that time forward.
-- So a --begin is written into AdminComment. An owner's update cannot write there, so a later one is remembered.
local changed_begins = new_memory() -- by job id

local function submitted_begin(job)
    return tonumber((" " .. (job.admin_comment or "")):match(" eaco%-begin:(%d+)") or "0")
end

local function own_begin(job)
    return changed_begins.get(job.job_id) or changed_begins.get(job.array_job_id) or submitted_begin(job)
end

local function remember_begin(job, begin)
    local matters_until = math.max(begin, own_begin(job), submitted_begin(job))
    if matters_until > os.time() then
        changed_begins.put(job.job_id, begin, matters_until)
    end
end

local function lease(job)
    local now, begin = os.time(), job.begin_time or 0
    job.begin_time = now + eaco.lease_s
    local note = string.format("eaco-note:step=lease&until_s=%d", job.begin_time)
    add_word(job, begin > now and string.format("%s&begin_s=%d", note, begin) or note)
end

local function defer_new_job(job, wants_lease)
    local now, begin = os.time(), job.begin_time or 0
    local is_immediate = (job.immediate or 0) ~= 0
    if begin > now then
        add_word(job, string.format("eaco-begin:%d", begin))
    end
    if job.priority == 0 then -- held
        return slurm.SUCCESS
    end
    if is_limited(job.user_id, job.account or job.default_account) then
        if is_immediate then
            slurm.log_user("This job must wait for EaCO to check its GPU limit: submit it without --immediate")
            return slurm.ERROR
        end
        if begin < now + eaco.lease_s then
            lease(job)
        end
    elseif wants_lease and begin <= now and not is_immediate then
        lease(job)
    end
    return slurm.SUCCESS
end

-- A job that is beyond its limit has a lease already. These changes end a wait, or alter what counts for which limit.
local function may_pass_limit(change, job)
    local is_release = job.priority == 0 and (change.priority or slurm.NO_VAL) ~= slurm.NO_VAL and change.priority ~= 0
    if is_release or (change.begin_time or 0) ~= 0 or asks_for(change, "gpu") then
        return true
    end
    for _, field in ipairs({ "dependency", "account", "qos", "partition", "req_nodes" }) do
        if change[field] then
            return true
        end
    end
    for _, field in ipairs({ "min_nodes", "max_nodes", "num_tasks" }) do
        if (change[field] or slurm.NO_VAL) ~= slurm.NO_VAL then
            return true
        end
    end
    for _, field in ipairs({ "ntasks_per_node", "sockets_per_node" }) do
        if (change[field] or slurm.NO_VAL16) ~= slurm.NO_VAL16 then
            return true
        end
    end
    return false
end

-- Slurm passes one change to each task of an array in turn, with what this file wrote into it for the task before.
local last_push = {}

local function defer_changed_job(change, job)
    local array_id = job.array_job_id or 0
    if array_id ~= 0 and array_id == last_push.array_id and change.begin_time == last_push.pushed then
        change.begin_time = last_push.asked
    end
    local is_pending = job.job_state % 256 == 0
    if not is_pending or not (asks_for(job, "gpu") or asks_for(change, "gpu")) then
        return
    end
    local asked = change.begin_time or 0
    if asked ~= 0 then
        remember_begin(job, asked)
    end
    if is_limited(job.user_id, change.account or job.account) and may_pass_limit(change, job) then
        change.begin_time = math.max(asked ~= 0 and asked or own_begin(job), os.time() + eaco.lease_s)
        last_push = { array_id = array_id, asked = asked, pushed = change.begin_time }
    end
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

    if not asks_for(job, "gpu") then
        return slurm.SUCCESS
    end
    local is_heterogeneous = (job.het_job_offset or slurm.NO_VAL) ~= slurm.NO_VAL
    local wants_lease = marker and not marker:find("[:&]exclusive=") and not marker:find("[:&]no_lease=")
    return defer_new_job(job, wants_lease and not is_heterogeneous)
end

local function modify(change, job, uid)
    -- Slurm refuses AdminComment from all but an administrator before it calls this. EaCO always writes it.
    if change.admin_comment then
        remember_limit(change, job)
        return slurm.SUCCESS
    end
    if uid == 0 then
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
    if uid == job.user_id then
        defer_changed_job(change, job)
    end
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
