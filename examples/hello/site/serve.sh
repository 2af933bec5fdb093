set -eu
date >>/data/starts
mkdir -p /tmp/www
cat >/tmp/www/index.html <<PAGE
<pre>
$GREETING
The secret arrived: it has ${#API_TOKEN} characters.
Starts on this node: $(wc -l </data/starts)
</pre>
PAGE
exec httpd -f -h /tmp/www
