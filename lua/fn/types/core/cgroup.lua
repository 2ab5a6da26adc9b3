---@meta
-- Internal. csrc/bind/cgroup.c

---@class fn.core
---@field cgroup fn.core.cgroup

---@class fn.core.CgroupPaths
---@field proc string where procfs is mounted
---@field freezer? string the group's folder in the hierarchy that freezes it
---@field freezer_v2? boolean
---@field cpu? string the file that counts CPU time
---@field memory? string the file that holds the peak of memory, or else its present use

---@class fn.core.cgroup
---@field open fun(paths: fn.core.CgroupPaths): fn.core.Cgroup, boolean also whether it can be frozen

---@class fn.core.Cgroup
---@field freeze fun(self, done: fun(ok: true?, why: string?, code: string?)) EAGAIN: not frozen yet
---@field thaw fun(self, done: fun(ok: true?, why: string?, code: string?)) ESRCH: thawed, but empty or killed
---@field usage fun(self): number?, integer? CPU milliseconds and peak bytes
---@field close fun(self)
