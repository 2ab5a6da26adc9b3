-- A bar chart in SVG.
local M = {}

local LEFT, WIDTH, ROW = 150, 470, 30

-- `bars` is a list of { label, value }.
function M.bars(title, bars)
  local most = 0
  for _, bar in ipairs(bars) do
    most = math.max(most, bar[2])
  end
  local height = 50 + ROW * #bars
  local lines = {
    ('<svg xmlns="http://www.w3.org/2000/svg" width="680" height="%d" font-family="sans-serif" font-size="14">'):format(
      height
    ),
    '<rect width="100%" height="100%" fill="#fff"/>',
    ('<text x="10" y="24" font-weight="bold">%s</text>'):format(title),
  }
  for i, bar in ipairs(bars) do
    local y, length = 10 + ROW * i, WIDTH * bar[2] / most
    local colour = bar[1]:find "^fnserver" and "#1f6feb" or "#8c959f"
    lines[#lines + 1] = ('<text x="%d" y="%d" text-anchor="end">%s</text>'):format(LEFT - 8, y + 15, bar[1])
      .. ('<rect x="%d" y="%d" width="%.1f" height="20" fill="%s"/>'):format(LEFT, y, length, colour)
      .. ('<text x="%.1f" y="%d">%.0f</text>'):format(LEFT + length + 6, y + 15, bar[2])
  end
  return table.concat(lines, "\n") .. "\n</svg>\n"
end

return M
