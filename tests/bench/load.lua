-- wrk's script. Its arguments are a file with the body, which may be empty, and
-- optionally a file with one token on each line, to be used in turn.
local tokens, used, head, tail = {}, 0

function init(args)
	local body = assert(io.open(args[1])):read("*a")
	if body ~= "" then
		wrk.method, wrk.body = "POST", body
	end
	if not args[2] then
		request = nil
		return
	end
	for token in io.lines(args[2]) do
		tokens[#tokens + 1] = token
	end
	wrk.headers["Authorization"] = "Bearer <token>"
	head, tail = wrk.format():match("^(.-)<token>(.*)$")
end

function request()
	used = used % #tokens + 1
	return head .. tokens[used] .. tail
end

function done(summary, latency)
	local e = summary.errors
	print("result", summary.requests, summary.duration, latency:percentile(99), e.connect + e.read + e.write + e.status)
end
