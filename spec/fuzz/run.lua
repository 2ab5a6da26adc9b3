-- Usage: lua5.4 spec/fuzz/run.lua FUZZER FOLDER SECONDS|quick [TARGET...]
-- Runs each target in turn. FOLDER gets its log and what it finds, and keeps the corpus of the timed runs.
local fuzzer, folder, length = arg[1], arg[2], arg[3]
local quick = length == "quick"

local function quote(word) return "'" .. word:gsub("'", [['\'']]) .. "'" end

local function prepare_corpus(target)
  local corpus = ("%s/%s/%s"):format(folder, quick and "quick" or "corpus", target.name)
  if quick then assert(os.execute("rm -rf " .. quote(corpus))) end
  assert(os.execute("mkdir -p " .. quote(corpus)))
  for i, seed in ipairs(target) do
    local file <close> = assert(io.open(("%s/seed-%d"):format(corpus, i), "wb"))
    assert(file:write(seed))
  end
  return corpus
end

local function run(target)
  local stem = folder .. "/" .. target.name
  local passed = os.execute(table.concat({
    "FUZZ_TARGET=" .. target.name,
    quote(fuzzer),
    "-max_len=1024 -timeout=20 -print_final_stats=1 -print_funcs=0 -verbosity=0",
    "-detect_leaks=0", -- they are looked for at exit; Lua's garbage would start a search after every input
    quick and "-seed=1 -reload=0 -runs=" .. target.quick_runs or "-max_total_time=" .. length,
    quote("-artifact_prefix=" .. stem .. "-"),
    quote(prepare_corpus(target)),
    "2>" .. quote(stem .. ".log"),
  }, " "))
  local file <close> = assert(io.open(stem .. ".log"))
  local log = file:read "a"
  local executions = log:match "number_of_executed_units: (%d+)" or 0
  print(("%-16s %9d executions  %s"):format(target.name, executions, passed and "ok" or "FAILED\n" .. log))
  return passed
end

local all, by_name, chosen = dofile "spec/fuzz/seeds.lua", {}, {}
for _, target in ipairs(all) do
  by_name[target.name] = target
end
for i = 4, #arg do
  table.insert(chosen, by_name[arg[i]] or error("there is no fuzz target named " .. arg[i], 0))
end
assert(quick or length:find "^[1-9]%d*$", "SECONDS must be a whole number above 0")

io.stdout:setvbuf "line"
local all_passed = true
for _, target in ipairs(chosen[1] and chosen or all) do
  all_passed = run(target) and all_passed
end
os.exit(all_passed == true)
