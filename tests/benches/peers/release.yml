# The release of docs/releases.md, as a playbook.
- hosts: web
  become: true
  gather_facts: false
  serial: [1, 3]
  tasks:
    - block:
        - copy: {src: "app-{{ version }}/", dest: "/srv/app/app-{{ version }}/"}
        - shell: echo "disable server app/{{ inventory_hostname }}" | socat - /run/haproxy.sock
          delegate_to: lb01
        - shell: ln -sfn app-{{ version }} /srv/app/current && service app restart
        - command: wget -qO- http://{{ inventory_hostname }}:8080/health
          register: health
          until: health.rc == 0
        - shell: ln -sfn app-{{ version }} /srv/app/good
      rescue:
        - shell: cd /srv/app || exit; [ current -ef good ] || { ln -sfn "$(readlink good)" current && service app restart; }
        - fail:
      always:
        - shell: echo "enable server app/{{ inventory_hostname }}" | socat - /run/haproxy.sock
          delegate_to: lb01
