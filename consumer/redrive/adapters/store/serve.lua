-- Applies one request to each key, and returns one line for each.
-- ARGV holds the lease and the ttl in milliseconds, then a string with a line `operation token note` for each key.
-- The verbs are the values of `Operation` in core/model/store.py.
-- The key of a done message holds `1`, because Redis needs no extra memory for a small integer.
-- Any other key holds `token|lease end|isolated|lost|lost alone|note`. The token is empty if it is unclaimed.
local lease, ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local ends = string.format('%.0f', now + lease)
-- The count of lost claims must outlive the lease plus the time that a crashed process takes to be restarted.
local kept = string.format('%.0f', math.max(ttl, lease + 86400000))

local function write(key, ...)
  redis.call('SET', key, table.concat({...}, '|'), 'PX', kept)
end

local function serve(key, operation, token, new_note)
  if operation == 'm' then
    redis.call('SET', key, '1', 'PX', ARGV[2])
    return ''
  end
  local claiming = operation == 'c' or operation == 'i'
  local value = redis.call('GET', key)
  if value == '1' then return claiming and 'd' or '' end
  local owner, until_, isolated, lost, lost_alone, note = string.match(value or '', '^(%w*)|(%d+)|(%d)|(%d+)|(%d+)|(.*)$')
  if not owner then owner, isolated, lost, lost_alone, note = '', '0', '0', '0', '' end

  if not claiming then
    if owner ~= token then return '' end
    if operation == 'r' then lost, lost_alone, note = '0', '0', new_note end
    if lost == '0' and note == '' then
      redis.call('DEL', key)
    else
      write(key, '', '0', '0', lost, lost_alone, note)
    end
    return ''
  end

  if owner ~= token and owner ~= '' then
    if tonumber(until_) > now then return 't' end
    lost, lost_alone, isolated = tostring(lost + 1), tostring(lost_alone + isolated), '0'
  end
  write(key, token, ends, operation == 'i' and '1' or isolated, lost, lost_alone, note)
  if lost == '0' and note == '' then return '' end
  return 'g ' .. lost .. ' ' .. lost_alone .. ' ' .. note
end

local answers = {}
for operation, token, note in string.gmatch(ARGV[3], '(.) (%w+) ([^\n]*)\n') do
  answers[#answers + 1] = serve(KEYS[#answers + 1], operation, token, note)
end
return table.concat(answers, '\n')
