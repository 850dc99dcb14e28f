package pages

// DefaultBusyMessage is the English text of Busy.
const DefaultBusyMessage = "System busy, please try again shortly."

// number stands for the amount in the text of a unit of time.
const number = "{n}"

// builtInTexts has a message and a title for each Kind, and then the texts that the pages share.
var builtInTexts = map[string]map[string]string{
	"en": {
		"busy_title": "We are very busy", "busy": DefaultBusyMessage,
		"limited_title": "One moment, please", "limited": "Too many requests, please slow down.",
		"quota_title": "You have reached your limit", "quota": "The quota for this period is used up.",
		"blocked_title": "No access", "blocked": "This client is blocked.",
		"not_found_title": "There is nothing here", "not_found": "Not found.",
		"refused_title": "That did not work", "refused": "The request could not be accepted.",
		"accepted_title": "We have it", "accepted": "Do not send it again. It is saved, and will be processed as soon as possible.",
		"done_title": "Done", "done": "What you sent has been processed.",
		"unconfirmed_title": "We could not confirm it", "unconfirmed": "What you sent may or may not have been processed. Please check before you send it again.",
		"waiting_title": "You are in line", "waiting": "Many people are here just now, so we let them in one after another.",
		"stopped_title": "The line is paused", "stopped": "Nobody is let in just now. You keep your place.",
		"no_pass_title": "Please wait for your turn", "no_pass": "There is a line to get in, so this request was not processed. Open the page again to wait for your turn.",

		"ahead": "People ahead of you", "wait": "Estimated wait", "retry": "Time to wait", "restarts": "Starts again",
		"returns":        "This page will try again by itself.",
		"keep_open":      "Keep this page open. It lets you in when it is your turn, and reloading does not lose your place.",
		"result_follows": "This page will show the result. You do not have to wait for it.",
		"not_sent":       "Nothing was saved. Your browser's Back button usually keeps what you typed.",
		"back":           "Go back",
		"seconds":        "{n} seconds", "minutes": "{n} minutes", "hours": "{n} hours", "days": "{n} days",
	},
	"zh": {
		"busy_title": "当前访问人数较多", "busy": "系统繁忙，请稍后再试。",
		"limited_title": "请稍候", "limited": "请求过于频繁，请稍后再试。",
		"quota_title": "已达到使用上限", "quota": "本周期的配额已用完。",
		"blocked_title": "无法访问", "blocked": "您的访问已被禁止。",
		"not_found_title": "页面不存在", "not_found": "未找到您要访问的内容。",
		"refused_title": "操作未成功", "refused": "无法受理此请求。",
		"accepted_title": "我们已收到", "accepted": "请勿重复提交。内容已保存，我们会尽快处理。",
		"done_title": "已完成", "done": "您提交的内容已处理完毕。",
		"unconfirmed_title": "无法确认结果", "unconfirmed": "无法确认您提交的内容是否已处理，请先核实，再决定是否重新提交。",
		"waiting_title": "正在排队", "waiting": "当前访问人数较多，我们正按先后顺序放行。",
		"stopped_title": "排队已暂停", "stopped": "目前暂停放行，您的位置会为您保留。",
		"no_pass_title": "请先排队", "no_pass": "当前需要排队进入，本次请求未被处理。请重新打开页面排队。",

		"ahead": "前方人数", "wait": "预计等待", "retry": "需要等待", "restarts": "配额恢复时间",
		"returns":        "本页面会自动重试。",
		"keep_open":      "请保持本页面打开，轮到您时会自动进入。刷新不会影响您的位置。",
		"result_follows": "处理结果将显示在本页面，您也可以先行离开。",
		"not_sent":       "内容尚未保存。使用浏览器的“后退”按钮通常可以找回已填写的内容。",
		"back":           "返回",
		"seconds":        "{n} 秒", "minutes": "{n} 分钟", "hours": "{n} 小时", "days": "{n} 天",
	},
}
