<!-- Clients use the Unix socket. The port only tells the runner that the bus is up. -->
<busconfig>
  <listen>unix:path=bus</listen>
  <listen>tcp:host=127.0.0.1,bind=127.0.0.1,port=$PORT</listen>
  <policy context="default">
    <allow send_destination="*" eavesdrop="true"/>
    <allow eavesdrop="true"/>
  </policy>
</busconfig>
